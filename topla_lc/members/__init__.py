"""Members turn messages into samples. They know nothing of voting."""
