"""How far a score can be trusted: confounds, doubtful labels, robustness and advice."""
