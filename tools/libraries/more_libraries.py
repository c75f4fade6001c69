"""Calls of six more libraries, from other fields, for the runner in ``libraries.py``.

    pip install fluids==1.3.1 chemicals==1.5.2 control==0.10.2
    pip install pymap3d==3.2.0 colossus==1.4.0 tmm==0.2.0
    python libraries.py more_libraries [word]

The calls were written before any was tried. None is to be dropped or softened because it fails.
"""

import numpy as np

REQUIRES = [
    "fluids==1.3.1",
    "chemicals==1.5.2",
    "control==0.10.2",
    "pymap3d==3.2.0",
    "colossus==1.4.0",
    "tmm==0.2.0",
]


def fluids_calls():
    import fluids
    from fluids import atmosphere, compressible, drag, fittings, friction, geometry, two_phase
    from fluids.particle_size_distribution import PSDLognormal

    def air(z):
        state = atmosphere.ATMOSPHERE_1976(z[0])
        return state.T, state.P, state.rho, state.mu

    def tank(p):
        vessel = geometry.TANK(D=p[0], L=p[1], horizontal=True, sideA="conical", sideA_a=p[2])
        return vessel.V_from_h(p[3]), vessel.A

    def valve(p):
        return fluids.size_control_valve_l(
            rho=965.4, Psat=70.1e3, Pc=22120e3, mu=3.1472e-4, P1=p[0], P2=p[1], Q=p[2],
            D1=0.15, D2=0.15, d=0.15, FL=0.9, Fd=0.46,
        )  # fmt: skip

    def orifice(p):
        return fluids.differential_pressure_meter_solver(
            D=0.07366, D2=p[0], P1=p[1], P2=p[2], rho=999.1, mu=0.0011, k=1.33,
            meter_type="ISO 5167 orifice", taps="D",
        )  # fmt: skip

    def boiling(p):
        return two_phase.Friedel(p[0], p[1], 915.0, 2.67, 180e-6, 14e-6, 0.0487, p[2], 1e-5, 1.0)

    def pipeline(p):
        return compressible.isothermal_gas(rho=11.3, fd=p[0], P1=p[1], P2=p[2], L=1000.0, D=p[3])

    def sizes(p):
        powder = PSDLognormal(d_characteristic=p[0], s=p[1])
        return powder.mean_size(3, 2), powder.cdf(7e-6)

    flow = np.array([1.2e5, 2e-4])
    return [
        ("friction_factor", lambda p: friction.friction_factor(Re=p[0], eD=p[1]), flow),
        ("Colebrook", lambda p: friction.Colebrook(p[0], p[1]), flow),
        ("one_phase_dP", lambda p: friction.one_phase_dP(*p), np.array([10, 1e3, 1e-3, 0.1, 1e-4])),
        ("ATMOSPHERE_1976", air, np.array([8200.0])),
        ("TANK", tank, np.array([1.8, 5.0, 0.6, 0.7])),
        ("size_control_valve_l", valve, np.array([680e3, 220e3, 0.1])),
        ("meter_solver", orifice, np.array([0.05, 2.0e5, 1.7e5])),
        ("Friedel", boiling, np.array([0.6, 0.1, 0.05])),
        ("isothermal_gas", pipeline, np.array([0.00185, 1e6, 8.5e5, 0.5])),
        ("v_terminal", lambda p: drag.v_terminal(*p), np.array([7e-4, 2600.0, 1000.0, 1e-3])),
        ("bend_rounded", lambda p: fittings.bend_rounded(p[0], p[1], rc=p[2], Re=1e5),
            np.array([0.1, 60.0, 0.35])),
        ("PSDLognormal", sizes, np.array([5e-6, 0.5])),
    ]  # fmt: skip


def chemicals_calls():
    from chemicals import (
        dippr,
        flash_basic,
        iapws,
        phase_change,
        rachford_rice,
        thermal_conductivity,
        vapor_pressure,
        virial,
        viscosity,
        volume,
    )

    z, k = np.array([0.5, 0.3, 0.2]), np.array([1.685, 0.742, 0.532])
    tc, pc, omega = [305.32, 540.2], [4872000.0, 2740000.0], [0.099, 0.349]

    def wilson(p):
        return flash_basic.flash_wilson([0.4, 0.6], tc, pc, omega, T=p[0], P=p[1])[2:]

    def bubble(p):
        return flash_basic.flash_wilson([0.4, 0.6], tc, pc, omega, P=p[0], VF=0.0)[0]

    def wagner(t):
        return [
            vapor_pressure.Wagner(x, 190.551, 4.5992e6, -6.02, 1.267, -0.571, -1.366) for x in t
        ]

    def enthalpy(t):
        return dippr.EQ107(t[0], 33363.0, 26790.0, 2610.5, 8896.0, 1169.0, order=-1)

    def mixture(y, mu):
        return viscosity.Wilke(y.tolist(), mu.tolist(), [64.06, 46.07, 28.0])

    steam = np.array([620.0, 2e6])
    return [
        ("Wagner", wagner, np.linspace(100, 170, 6)),
        ("EQ107", enthalpy, np.array([450.0])),
        ("Rachford_Rice_solution", lambda z, k: rachford_rice.Rachford_Rice_solution(z, k), z, k),
        ("flash_inner_loop", lambda z, k: rachford_rice.flash_inner_loop(list(z), list(k)), z, k),
        ("flash_wilson", wilson, np.array([300.0, 1e5])),
        ("flash_wilson.bubble", bubble, np.array([1e6])),
        ("iapws97_rho", lambda p: iapws.iapws97_rho(p[0], p[1]), steam),
        ("iapws95_rho", lambda p: iapws.iapws95_rho(p[0], p[1]), steam),
        ("k_IAPWS", lambda p: thermal_conductivity.k_IAPWS(*p), np.array([320.0, 990.0])),
        ("Wilke", mixture, z, np.array([1.34e-5, 9.5e-6, 1.8e-5])),
        ("BVirial_Tsonopoulos", lambda p: virial.BVirial_Tsonopoulos(*p),
            np.array([510.0, 425.2, 38e5, 0.193])),
        ("COSTALD", lambda p: volume.COSTALD(*p) * phase_change.Pitzer(p[0], p[1], p[3]),
            np.array([272.0, 369.83, 0.2e-3, 0.1532])),
    ]  # fmt: skip


def control_calls():
    import control as ct

    a = np.array([[-0.4, 1.0, 0.1], [-2.0, -0.7, 0.3], [0.2, -0.5, -1.5]])
    b, c = np.array([[0.1], [1.0], [0.5]]), np.array([[1.0, 0.2, -0.3]])
    time, omega = np.linspace(0, 4, 21), np.logspace(-1, 1, 12)
    gains, plant = np.array([2.0, 0.8, 0.3]), ct.tf([1.0], [1.0, 2.0, 3.0, 1.0])

    def tracking(k):
        loop = ct.feedback(ct.tf([k[2], k[0], k[1]], [0.1, 1.0, 0.0]) * plant, 1)
        return np.abs(loop(1j * omega))

    def step(a):
        return ct.step_response(ct.ss(a, b, c, 0), time).outputs

    def forced(a, u):
        return ct.forced_response(ct.ss(a, b, c, 0), time, u).outputs

    def bode(p):
        response = ct.frequency_response(ct.tf([p[0]], [1.0, p[1], p[2]]), omega)
        return response.magnitude, response.phase

    def sampled(a):
        system = ct.c2d(ct.ss(a, b, c, 0), 0.1, "zoh")
        return system.A, system.B

    def pendulum(p):
        def slope(t, x, u, params):
            return np.array([x[1], -p[0] * np.sin(x[0]) - p[1] * x[1] + u[0]])

        system = ct.nlsys(slope, None, inputs=1, states=2, outputs=2)
        return system.dynamics(0.0, np.array([0.4, -0.2]), np.array([0.3]))

    return [
        ("feedback", tracking, gains),
        ("step_response", step, a),
        ("forced_response", forced, a, np.sin(time) + 0.2),
        ("frequency_response", bode, gains),
        ("c2d", sampled, a),
        ("dcgain", lambda a, b: ct.dcgain(ct.ss(a, b, c, 0)), a, b),
        ("lqr", lambda a, q: ct.lqr(a, b, np.diag(q), 1.0)[:2], a, gains),
        ("lyap", lambda a: ct.lyap(a, np.eye(3)), a),
        ("ctrb", lambda a, b: ct.ctrb(a, b), a, b),
        ("place_acker", lambda a, p: ct.place_acker(a, b, -p), a, gains),
        ("pade", lambda t: ct.pade(t[0], 3), np.array([0.4])),
        ("nlsys.dynamics", pendulum, np.array([9.8, 0.3])),
    ]


def pymap3d_calls():
    import pymap3d as pm
    from pymap3d import haversine, latitude, los, lox, vincenty

    rng = np.random.default_rng(5)
    lat, lon, height = rng.uniform(10, 70, 8), rng.uniform(-100, 100, 8), rng.uniform(50, 3000, 8)
    azimuth, elevation = rng.uniform(10, 340, 8), rng.uniform(10, 70, 8)
    slant, site = rng.uniform(1e3, 1e5, 8), np.array([42.0, -82.0, 200.0])
    x, y, z = pm.geodetic2ecef(lat, lon, height)
    route = np.array([48.1, 11.6, 40.7, -74.0])
    return [
        ("geodetic2ecef", lambda a, b, h: pm.geodetic2ecef(a, b, h), lat, lon, height),
        ("ecef2geodetic", lambda x, y, z: pm.ecef2geodetic(x, y, z), x, y, z),
        ("geodetic2aer", lambda a, b, s: pm.geodetic2aer(a, b, height, *s), lat, lon, site),
        ("aer2geodetic", lambda a, e, r: pm.aer2geodetic(a, e, r, *site),
            azimuth, elevation, slant),
        ("geodetic2ned", lambda a, b: pm.geodetic2ned(a, b, height, *site), lat, lon),
        ("vdist", lambda p: vincenty.vdist(*p), route),
        ("vreckon", lambda p: vincenty.vreckon(*p), np.array([10.0, 20.0, 3e5, 38.0])),
        ("loxodrome_inverse", lambda p: lox.loxodrome_inverse(*p), route),
        ("meanm", lambda a, b: lox.meanm(a, b), lat, lon),
        ("geodetic2conformal", lambda a: latitude.geodetic2conformal(a), lat),
        ("lookAtSpheroid", lambda a, t: los.lookAtSpheroid(42.0, -82.0, 7e5, a, t),
            azimuth, elevation / 2),
        ("anglesep", lambda p: haversine.anglesep_meeus(*p), route),
    ]  # fmt: skip


def colossus_calls():
    from colossus.cosmology import cosmology, power_spectrum
    from colossus.halo import (
        concentration,
        mass_defs,
        mass_so,
        profile_einasto,
        profile_nfw,
    )
    from colossus.lss import bias, mass_function, peaks

    universe = cosmology.setCosmology("planck18", persistence="")
    z, masses = np.linspace(0.1, 2.5, 8), np.logspace(11.5, 14.5, 8)
    radii, halo = np.logspace(1, 3, 8), np.array([2e14, 5.0])

    def expansion(p):
        model = cosmology.Cosmology(
            name="trial", flat=True, H0=p[0], Om0=p[1], Ob0=0.049, sigma8=0.81, ns=0.96,
            interpolation=False, persistence="",
        )  # fmt: skip
        return model.Hz(z), model.comovingDistance(0.0, 1.0)

    def nfw(p):
        profile = profile_nfw.NFWProfile(M=p[0], c=p[1], z=0.3, mdef="200c")
        return profile.density(radii), profile.enclosedMass(radii), profile.surfaceDensity(radii)

    def einasto(p):
        profile = profile_einasto.EinastoProfile(rhos=p[0], rs=p[1], alpha=p[2])
        return profile.enclosedMass(radii)

    def transfer(p):
        return power_spectrum.modelEisenstein98(np.logspace(-2, 1, 8), *p, 2.7255)

    def abundance(m):
        return mass_function.massFunction(m, 0.5, mdef="200m", model="tinker08", q_out="dndlnM")

    return [
        ("Ez", lambda z: universe.Ez(z), z),
        ("luminosityDistance", lambda z: universe.luminosityDistance(z), z),
        ("growthFactor", lambda z: universe.growthFactor(z), z),
        ("Cosmology", expansion, np.array([68.0, 0.31])),
        ("modelEisenstein98", transfer, np.array([0.68, 0.31, 0.049])),
        ("M_to_R", lambda m, z: mass_so.M_to_R(m, z[0], "vir"), masses, z),
        ("NFWProfile", nfw, halo),
        ("EinastoProfile", einasto, np.array([1e6, 200.0, 0.18])),
        ("changeMassDefinition", lambda p: mass_defs.changeMassDefinition(*p, 0.3, "200c", "vir"),
            halo),
        ("concentration", lambda m: concentration.concentration(m, "200c", 0.5, "duffy08"), masses),
        ("massFunction", abundance, masses),
        ("haloBias", lambda m: bias.haloBiasFromNu(peaks.peakHeight(m, 0.5), 0.5, "200m"), masses),
    ]  # fmt: skip


def tmm_calls():
    import tmm

    index, depth = np.array([1.46, 2.3, 1.38]), np.array([95.0, 60.0, 110.0])

    def stack(n, d, loss=0.02j):
        return [1.0, n[0], n[1] + loss, n[2], 1.52], [np.inf, *d, np.inf]

    def coherent(n, d, polarisation="s"):
        return tmm.coh_tmm(polarisation, *stack(n, d), 0.3, 550.0)

    def spectrum(d):
        return [tmm.coh_tmm("p", *stack(index, d), 0.0, w)["R"] for w in (450.0, 550.0, 650.0)]

    def ellipsometry(n, d):
        found = tmm.ellips(*stack(n, d), 1.2, 633.0)
        return found["psi"], found["Delta"]

    def thick(n, d):
        layers = [1.0, n[0], n[1] + 0.02j, n[2] + 1e-6j, 1.0], [np.inf, d[0], d[1], 1e6, np.inf]
        found = tmm.inc_tmm("s", *layers, ["i", "c", "c", "i", "i"], 0.2, 550.0)
        return found["R"], found["T"]

    def inside(n, d):
        found = tmm.position_resolved(2, 20.0, coherent(n, d, "p"))
        return found["poyn"], found["absor"]

    def analytic(n, d):
        profile = tmm.absorp_analytic_fn().fill_in(coherent(n, d), 2)
        return np.real(profile.run(np.linspace(0, 50, 6)))

    def surface(p):
        inner = tmm.snell(1.0, p[0] + 0.1j, p[1])
        return tmm.interface_R("p", 1.0, p[0] + 0.1j, p[1], inner)

    def locate(d):
        return tmm.find_in_structure_with_inf([np.inf, *d, np.inf], 120.0)[1]

    def unpolarised(p):
        return tmm.unpolarized_RT(*stack(index, depth), p[0], p[1])

    return [
        ("coh_tmm.R", lambda n, d: coherent(n, d)["R"], index, depth),
        ("coh_tmm.spectrum", spectrum, depth),
        ("coh_tmm_reverse", lambda n, d: tmm.coh_tmm_reverse("s", *stack(n, d), 0.3, 550.0)["T"],
            index, depth),
        ("unpolarized_RT", unpolarised, np.array([0.5, 600.0])),
        ("ellips", ellipsometry, index, depth),
        ("inc_tmm", thick, index, depth),
        ("position_resolved", inside, index, depth),
        ("absorp_in_each_layer", lambda n, d: tmm.absorp_in_each_layer(coherent(n, d)),
            index, depth),
        ("absorp_analytic_fn", analytic, index, depth),
        ("interface_R", surface, np.array([1.8, 0.7])),
        ("list_snell", lambda n: np.real(tmm.list_snell(np.append(1.0, n), 0.6)), index),
        ("find_in_structure_with_inf", locate, depth),
    ]  # fmt: skip


LIBRARIES = {
    "fluids": fluids_calls,
    "chemicals": chemicals_calls,
    "control": control_calls,
    "pymap3d": pymap3d_calls,
    "colossus": colossus_calls,
    "tmm": tmm_calls,
}
