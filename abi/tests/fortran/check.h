! Ends the job unless a condition holds.
#define CHECK(holds) if (.not. (holds)) call fail(__LINE__)
