"""A typical OpenCV motion detector, with one word changed: `bgmix` for `cv2` where the subtractor is made.

python samples/opencv_script.py [VIDEO]
"""

import sys
from pathlib import Path

import cv2

import bgmix

capture = cv2.VideoCapture(sys.argv[1] if len(sys.argv) > 1 else str(Path(__file__).with_name("courtyard.mp4")))
subtractor = bgmix.createBackgroundSubtractorMOG2(history=300, varThreshold=25, detectShadows=True)
subtractor.setShadowThreshold(0.55)
kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))

while True:
    ok, frame = capture.read()
    if not ok:
        break
    mask = subtractor.apply(frame)
    _, mask = cv2.threshold(mask, 200, 255, cv2.THRESH_BINARY)  # shadows are 127
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if boxes := [cv2.boundingRect(contour) for contour in contours if cv2.contourArea(contour) > 200]:
        print(f"frame {capture.get(cv2.CAP_PROP_POS_FRAMES):.0f}:", *boxes)

capture.release()
print("mean colour of the background:", subtractor.getBackgroundImage().mean(axis=(0, 1)).round())
