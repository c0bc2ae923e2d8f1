"""The colours of labels, chosen so that colour-blind readers can tell them apart."""

# The first seven are Okabe and Ito's. Each further one lies as far from all before it as sRGB allows, by the least
# CIELAB distance under normal vision, protanopia, deuteranopia and tritanopia (as simulated by Machado et al. 2009).
COLOURS = (
    *("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#0072B2", "#D55E00", "#CC79A7", "#8800FF"),
    *("#CCFFCC", "#884422", "#99BB66", "#BB55FF", "#00FFFF", "#774466", "#5544BB", "#EEFFAA"),
    *("#77EE66", "#FFAACC", "#88CC99", "#EE3366", "#992288", "#BB6633", "#AA1144", "#9999FF"),
)
PLAINLY_DISTINCT = 7  # among more labels than this, colour alone is too little to go by
OTHER_COLOUR = "#B0B0B0"  # for values without a name


def colour_at(index: int) -> str:
    """The colour of the label, or run, at this place in a list. Past the last colour they begin again."""
    return COLOURS[index % len(COLOURS)]
