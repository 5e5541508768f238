"""The set-up that all figures and HTML reports share."""
