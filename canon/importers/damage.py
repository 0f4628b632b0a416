"""What a reader raises for a fault in a model's file."""


class Damage(ValueError):
    """A fault that a reader has looked for, and can put into words."""
