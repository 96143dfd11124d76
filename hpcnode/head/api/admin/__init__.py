"""Requests that look after the head itself."""
