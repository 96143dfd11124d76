"""Requests about tokens, logins and the cluster's authority."""
