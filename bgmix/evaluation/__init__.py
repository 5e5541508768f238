"""Speed and accuracy of bgmix beside OpenCV's subtractors."""
