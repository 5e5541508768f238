"""Why one pixel was foreground: its values, the subtractor's states, and a batch fit beside them."""
