class T:
    momentum = 0.5
    mfrom = 1
    gfrom = 1
    patience = 1.0
    floor = 0.1
    always = False
    attempts = 6
    cut = 0.5
    dip = 1.0
    prior = 0.3
    worse = 0.1
    power = 1.0
