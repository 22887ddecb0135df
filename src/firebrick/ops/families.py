"""Importing this module registers every family of tensor operators."""
