"""The benchmarks: their files, languages and official scoring."""
