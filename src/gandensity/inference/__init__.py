"""The estimators, on tensors and functions only.

Shapes are written with N images, C chains per image, d latents and D pixels. Latents are always standard
normal here, and an energy is a negative log-density in nats.
"""
