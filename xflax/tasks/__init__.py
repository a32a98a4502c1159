"""What a task, a family and a benchmark are, and how splits are chosen and scored."""
