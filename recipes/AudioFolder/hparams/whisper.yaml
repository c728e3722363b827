# Your own recordings, on a frozen Whisper encoder: the default.
# Add any setting that `speechbrain-protos train --help` lists. The rest have their defaults.

data_folder: !PLACEHOLDER  # class sub-folders, or a CSV manifest
output_folder: !PLACEHOLDER
encoder: whisper
