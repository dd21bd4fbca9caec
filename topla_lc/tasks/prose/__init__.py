"""The ways in which models word a reply, whatever the task."""
