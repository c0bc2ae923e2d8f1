# Each picture or slice is resized to the patch.
spacing: [null, null, null]
preprocessing#transforms#4#size: $[None, *@patch_size]
