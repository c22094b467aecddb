"""What both backends of the synchronous valuation share: its plans and its checked arguments."""
