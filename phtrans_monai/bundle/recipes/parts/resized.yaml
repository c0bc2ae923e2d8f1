# Each picture or slice is resized to the patch.
spacing: [null, null, null]
preprocessing#transforms#5#size: $[None, *@patch_size]
