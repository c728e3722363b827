"""Many runs with everything else equal, and what their differences mean."""
