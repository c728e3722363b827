"""Events in long recordings, and rejecting unknown sounds. Finding events needs no torch."""
