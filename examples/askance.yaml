# A release gate, for `askance lidar audit --config askance.yaml`. Paths start from the current folder.
data: data/kitti
model: data/openpcdet/pointpillar.pth
classes: [Car]
attack: ["blind:-0.1", "blind:0.1"]
# Take the bounds from your own safety case.
require:
  - Car/clean hazard<=15
  # Boxes that are far too large are no hazards, and a flood of unsure ones no phantoms. These two catch them.
  - Car/clean recall>=50
  - Car/clean faint_phantoms_per_frame<=25
  - Car/clean phantoms_per_frame<=1
  - Car/clean reversed<=20
  - Car/blind:0.1 hazard<=30
