"""Trains the networks that read photos and screenshots, on pictures that are made up here."""
