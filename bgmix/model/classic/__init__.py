"""The classic method: an independent Gaussian mixture for each pixel (Stauffer and Grimson, CVPR 1999)."""
