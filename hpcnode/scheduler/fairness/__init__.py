"""Departures from the order of arrival: small jobs first, and even shares."""
