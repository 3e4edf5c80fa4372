"""The backends that ship with opvet. They use the hook and the public names that any plugin has."""
