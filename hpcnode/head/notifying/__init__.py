"""Delivering notifications by mail and webhook."""
