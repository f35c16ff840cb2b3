"""The parts of the Policy view: the Lua editor, the replay's rows and the user's own editor."""
