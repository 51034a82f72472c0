"""The opt-in deep signals. They need torch."""
