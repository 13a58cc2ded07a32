"""Every provider's wire, behind one interface."""

from relevo.models.client import Models
from relevo.models.conversation import Conversation
from relevo.models.providers import provider_of

__all__ = ["Conversation", "Models", "provider_of"]
