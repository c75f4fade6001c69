"""``scipy.sparse``: the matrices' methods, which ``capture.sparse`` stands for."""

from numlift.capture.callees.overloading import overload
from numlift.capture.sparse import calls

for _function in calls.functions():
    overload(_function)(calls.standing_for(_function))
