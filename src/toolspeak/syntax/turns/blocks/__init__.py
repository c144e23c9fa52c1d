"""A turn that is made of blocks: its description, its reader and its grammar."""
