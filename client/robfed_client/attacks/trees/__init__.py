"""Attacks on boosted trees."""
