"""What both sensors know about a model: its spec, metadata, device, class names and adapters."""
