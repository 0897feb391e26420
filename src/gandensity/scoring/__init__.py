"""The public jobs: each checks its inputs, cuts them into work units, and gathers one result per image."""
