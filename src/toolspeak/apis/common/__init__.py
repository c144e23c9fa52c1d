"""What the three APIs share: common request fields, message content, tools, and the shape of an API."""
