"""The reference and the verdict for a case that asks for gradients."""
