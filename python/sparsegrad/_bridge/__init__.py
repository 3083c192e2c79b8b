"""Calls of compiled functions on PyTorch's tensors.

This lies outside `sparsegrad.torch`, whose import starts Dynamo and takes seconds.
"""
