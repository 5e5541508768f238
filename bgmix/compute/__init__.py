"""Compile policy, SIMD, the thread pool and the devices."""
