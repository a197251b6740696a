"""The recommender's index: segments of item vectors, searched exactly or with faiss."""
