"""The file format of saved fits. Start at ``load.py``; ``schema.py`` lists every field."""
