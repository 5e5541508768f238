"""OpenCV's MOG2 algorithm: the method `mog2`, and the drop-in replacement for OpenCV's class."""
