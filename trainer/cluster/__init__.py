"""The recommender learning on a Ray cluster: workers run the learner on copies of rows that shards own."""
