# Your own recordings, on a frozen BEATs. It needs --encoder_source.
# Add any setting that `speechbrain-protos train --help` lists. The rest have their defaults.

data_folder: !PLACEHOLDER  # class sub-folders, or a CSV manifest
output_folder: !PLACEHOLDER
encoder: beats
