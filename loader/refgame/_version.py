"""The version, kept here so that a checkout runs without being installed."""

VERSION = "0.3.0"
