"""Promptmill: a job-queue service for bulk text generation on CPUs."""
