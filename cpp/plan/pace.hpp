// Predicts from an iteration's last gains how many more steps take its gain down to a goal.
#pragma once

#include <algorithm>
#include <cmath>

#include "runtime/types.hpp"

namespace proxfit {

class Pace {
 public:
  // `used` counts the steps so far.
  Pace(double goal, Index used) : goal_(goal), used_(used) {}

  // `gain` is that of the steps since the last call. The first call has nothing to go by, and gives zero.
  double steps_left(double gain, Index used) {
    const double steps = work(std::max<Index>(used - std::exchange(used_, used), 1));
    const double earlier_gain = std::exchange(gain_per_step_, gain / steps),
                 earlier_steps = std::exchange(steps_, steps);
    if (earlier_steps == 0) return 0;
    const double fall = std::log(earlier_gain / gain_per_step_) / earlier_steps;
    return std::log(gain_per_step_ / goal_) / std::max(fall, 1e-9);
  }

 private:
  double goal_;
  Index used_;
  double gain_per_step_ = 0, steps_ = 0;
};

}  // namespace proxfit
