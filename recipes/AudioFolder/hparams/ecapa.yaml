# Your own recordings, on a small ECAPA-TDNN, trained from scratch.
# Add any setting that `speechbrain-protos train --help` lists. The rest have their defaults.

data_folder: !PLACEHOLDER  # class sub-folders, or a CSV manifest
output_folder: !PLACEHOLDER
encoder: ecapa
