"""`bgmix serve`: several cameras in one process, and a read-only page that shows them."""
