"""Runs Spillway and its peers on the same rows under the same limits."""
