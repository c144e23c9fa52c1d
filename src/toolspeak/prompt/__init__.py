"""From a request to the exact prompt, through the model's own template."""
