# Each picture or slice is resized to the patch.
spacing: [null, null, null]
preprocessing#transforms#Resampled#size: $[None, *@patch_size]
