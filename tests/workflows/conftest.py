from tests.support.by_hand import app, box, hands

__all__ = ["app", "box", "hands"]
