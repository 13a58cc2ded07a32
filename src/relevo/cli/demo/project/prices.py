"""A shop's prices, in cents."""


def subtotal(lines: list[tuple[int, int]]) -> int:
    return sum(price * quantity for price, quantity in lines)


def shipping(cents: int) -> int:
    """Free from 50.00 up."""
    return 0 if cents >= 5000 else 495


def total(lines: list[tuple[int, int]]) -> int:
    return subtotal(lines) + shipping(subtotal(lines))
